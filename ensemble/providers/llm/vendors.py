"""Each vendor's wire format, through its official SDK.

They call `create`, not `parse`, which raises on a cut-off or refused answer and so hides the cause.
"""

import base64
from typing import Any

from ensemble.evidence.digest.items import one_line
from ensemble.providers.llm.client import VendorClient
from ensemble.providers.llm.exchange import Outcome, Question, Reply
from ensemble.providers.llm.prompt import INSTRUCTIONS, MAX_OUTPUT_TOKENS, answer_schema
from ensemble.providers.spec import Vendor


class OpenAI(VendorClient):
    """Uses Chat Completions, because compatible servers ignore the schema on the Responses endpoint."""

    name = "openai"
    key_variables = ("OPENAI_API_KEY",)
    url_variable = "OPENAI_BASE_URL"
    usual_url = "https://api.openai.com/v1"

    def _needs_key(self) -> bool:
        return self._url == self.usual_url

    def _connect(self) -> Any:
        from openai import AsyncOpenAI

        sdk = AsyncOpenAI(api_key=self._key or "none", base_url=self._url, max_retries=0, timeout=None)
        self._create: Any = sdk.chat.completions.create  # reaching for it imports more
        return sdk

    async def _call(self, question: Question) -> Reply:
        completion = await self._create(
            model=question.model,
            messages=[
                {"role": "system", "content": INSTRUCTIONS},
                {"role": "user", "content": question.digest},
            ],
            response_format={
                "type": "json_schema",
                "json_schema": {
                    "name": "opinion",
                    "strict": True,
                    "schema": answer_schema(with_lengths=True),
                },
            },
            max_completion_tokens=MAX_OUTPUT_TOKENS,
            store=False,
        )
        choice, usage = completion.choices[0], completion.usage
        filtered = choice.finish_reason == "content_filter"
        return _reply(
            choice.message.content,
            refusal=choice.message.refusal or ("content filter" if filtered else None),
            truncated=choice.finish_reason == "length",
            tokens=(usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0),
        )


class Anthropic(VendorClient):
    name = "anthropic"
    key_variables = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
    url_variable = "ANTHROPIC_BASE_URL"
    usual_url = "https://api.anthropic.com"

    def _connect(self) -> Any:
        from anthropic import AsyncAnthropic, transform_schema

        is_token = self.key_variable == "ANTHROPIC_AUTH_TOKEN"
        key: dict[str, Any] = {"auth_token" if is_token else "api_key": self._key}
        sdk = AsyncAnthropic(**key, base_url=self._url, max_retries=0, timeout=None, open_telemetry=False)
        self._create: Any = sdk.messages.create
        self._schema = transform_schema(answer_schema())  # it takes no ranges: they move into descriptions
        return sdk

    async def _call(self, question: Question) -> Reply:
        message = await self._create(
            model=question.model,
            system=INSTRUCTIONS,
            messages=[{"role": "user", "content": question.digest}],
            output_config={"format": {"type": "json_schema", "schema": self._schema}},
            max_tokens=MAX_OUTPUT_TOKENS,
        )
        category = getattr(message.stop_details, "category", None) or "no reason given"
        return _reply(
            "".join(block.text for block in message.content if block.type == "text"),
            refusal=category if message.stop_reason == "refusal" else None,
            truncated=message.stop_reason in ("max_tokens", "model_context_window_exceeded"),
            tokens=(message.usage.input_tokens, message.usage.output_tokens),
        )


class Gemini(VendorClient):
    name = "gemini"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    usual_url = "https://generativelanguage.googleapis.com/"
    sees_pictures = True

    def _connect(self) -> Any:
        import httpx2
        from google.genai import Client, types

        # Left to itself the SDK picks aiohttp, on which it repeats a broken call after up to 10 s.
        self._http: Any = httpx2.AsyncClient(timeout=None)
        self._config = types.GenerateContentConfig(
            system_instruction=INSTRUCTIONS,
            response_mime_type="application/json",
            response_json_schema=answer_schema(),
            max_output_tokens=MAX_OUTPUT_TOKENS,
            automatic_continuation=False,
            automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        )
        options = types.HttpOptions(base_url=self._url, httpx_async_client=self._http)
        return Client(vertexai=False, api_key=self._key, http_options=options)

    async def _disconnect(self, sdk: Any) -> None:
        await self._http.aclose()
        sdk.close()

    async def _call(self, question: Question) -> Reply:
        parts: list[dict[str, Any]] = [{"text": question.digest}]
        if question.picture:
            parts.append(
                {"inline_data": {"mime_type": "image/png", "data": base64.b64decode(question.picture)}}
            )
        response = await self._sdk.aio.models.generate_content(
            model=question.model, contents={"role": "user", "parts": parts}, config=self._config
        )
        if response.candidates:
            ending = getattr(response.candidates[0].finish_reason, "value", "STOP")
        else:
            ending = response.prompt_feedback.block_reason.value
        truncated = ending in ("MAX_TOKENS", "CONTINUATION")
        usage = response.usage_metadata
        asked, answered, thought = (
            getattr(usage, f"{part}_token_count", None) or 0 for part in ("prompt", "candidates", "thoughts")
        )
        return _reply(
            response.text,
            refusal=None if truncated or ending == "STOP" else ending,
            truncated=truncated,
            tokens=(asked, answered + thought),
        )


CLIENTS: dict[Vendor, type[VendorClient]] = {client.name: client for client in (OpenAI, Anthropic, Gemini)}


def _reply(text: str | None, *, refusal: str | None, truncated: bool, tokens: tuple[int, int]) -> Reply:
    outcome: Outcome = "answered"
    if refusal:
        outcome, text = "refused", f"It refused to answer ({one_line(refusal, 200)})."
    elif truncated:
        outcome, text = "truncated", "Its answer was cut off at the token limit."
    asked, answered = (max(count or 0, 0) for count in tokens)
    return Reply(outcome=outcome, text=text or "", input_tokens=asked, output_tokens=answered)
