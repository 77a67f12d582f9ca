import pytest

from mctg.core.errors import MctgError, import_extra


@pytest.mark.parametrize(
    ("extra", "package"), [("hub", "datasets"), ("ui", "gradio"), ("ray", "ray")]
)
def test_a_missing_extra_names_what_to_install_without_a_checkout(extra, package):
    with pytest.raises(MctgError, match=rf'pip install "{package}[<>=.,\d]+"$'):
        import_extra("no_such_module", extra)
