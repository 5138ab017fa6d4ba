"""The three LLM runners. They only make calls: limits, budget and cache are the entry service's."""

from typing import Any, ClassVar

import aiohttp
import bentoml

from ensemble.providers.llm.exchange import Question, Reply
from ensemble.providers.llm.vendors import CLIENTS
from ensemble.providers.spec import VENDORS, Vendor
from ensemble.settings import Settings
from runners.defaults import runner

_BACKSTOP = 3600  # every question brings its own time limit


class LLMRunner:
    vendor: ClassVar[Vendor]

    def __init__(self) -> None:
        self._client = CLIENTS[self.vendor]() if self.vendor in Settings.load().llm else None
        if self._client:
            self._client.load()

    @bentoml.api
    async def ask(self, question: Question) -> Reply:
        if self._client is None:
            return Reply(outcome="off", text=f"Its runner is switched off: add {self.vendor} to MALJURY_LLM.")
        return await self._client.ask(question)


@runner("openai", _BACKSTOP)
class OpenAI(LLMRunner):
    vendor = "openai"


@runner("anthropic", _BACKSTOP)
class Anthropic(LLMRunner):
    vendor = "anthropic"


@runner("gemini", _BACKSTOP)
class Gemini(LLMRunner):
    vendor = "gemini"


LLM_RUNNERS: dict[str, Any] = dict(zip(VENDORS, (OpenAI, Anthropic, Gemini), strict=True))


class RemoteCaller:
    """The entry service's side. A call that broke off is not repeated: the vendor may have charged for it."""

    def __init__(self, runner: Any) -> None:
        self._runner = runner.to_async

    async def ask(self, question: Question) -> Reply:
        try:
            reply: Reply = await self._runner.ask(question)
        except aiohttp.ClientConnectorError:  # no connection, so nothing was sent
            return Reply(outcome="rejected", text="Its runner could not be reached.", retry_after=0.1)
        except Exception as error:
            return Reply(outcome="lost", text=f"Its runner did not answer ({type(error).__name__}).")
        return reply
