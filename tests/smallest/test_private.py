"""Fails when a private name in `toolspan_smallest.private` moves."""

import inspect

import pytest

pytest.importorskip("smallestai")

from openai import AsyncOpenAI
from smallestai.atoms.crew import OpenAIClient, _logging

from toolspan_smallest.private import logging_left_alone


def test_the_logging_flag():
    assert "_configured" in _logging.configure_crew_logging.__code__.co_names
    before = _logging._configured
    with logging_left_alone():
        assert _logging._configured
    assert _logging._configured == before


async def test_the_model_client():
    client = OpenAIClient("m", "key")
    assert isinstance(client._client, AsyncOpenAI)
    parameters = list(inspect.signature(OpenAIClient._build_params).parameters)
    assert parameters == ["self", "messages", "stream", "tools", "overrides"]
    await client.aclose()
