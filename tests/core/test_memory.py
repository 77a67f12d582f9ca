import os
from unittest.mock import patch

from mctg.core.memory import tune_memory


def test_few_kernels_are_kept_unless_the_user_asks_for_more():
    with patch.dict(os.environ, {"LRU_CACHE_CAPACITY": "500"}):
        os.environ.pop("ONEDNN_PRIMITIVE_CACHE_CAPACITY", None)
        tune_memory()
        assert os.environ["LRU_CACHE_CAPACITY"] == "500"
        assert os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"] == "64"
