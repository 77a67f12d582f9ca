import pytest

from mctg.chat.client import ChatClient, Question, Task
from mctg.chat.ledger import Ledger
from mctg.chat.providers import PROVIDERS
from mctg.chat.settings import ChatSettings


@pytest.fixture(autouse=True)
def no_own_accounts(monkeypatch):
    for provider in PROVIDERS.values():
        for name in (*provider.key_variables, provider.url_variable):
            monkeypatch.delenv(name, raising=False)


@pytest.fixture
def ask(api):
    """Asks `count` questions, and gives the texts of the answers and the ledger's summary."""

    def run(settings=None, count=1, store=None, **question):
        settings = {"endpoint": api.url, "endpoint_model": "m"} | (settings or {})
        question = {"prompt": "Hi.", "max_tokens": 100} | question

        def task(seed):
            def sized(size):
                prompt = question["prompt"][: round(size.examples * len(question["prompt"]))]
                most = round(size.texts * question["max_tokens"])
                return Question(**question | {"prompt": prompt, "max_tokens": most, "seed": seed})

            return Task(sized, lambda reply: (not reply.cut_off and reply.text) or None)

        with Ledger.open(store) as ledger:
            answers = ChatClient(ChatSettings.parse(settings, "chat")).ask(
                [*map(task, range(count))]
            )
            return [answer.value for answer in answers], ledger.summary()

    return run
