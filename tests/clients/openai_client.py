"""Talks to a gateway with the official client. Usage: openai_client.py BASE_URL TOKEN"""

import sys

import openai

client = openai.OpenAI(base_url=sys.argv[1], api_key=sys.argv[2])
messages = [{"role": "user", "content": "hi"}]


def failure(**request):
    try:
        list(client.chat.completions.create(messages=messages, **request))
    except openai.APIError as error:
        return error
    raise AssertionError(f"no error from {request}")


assert [model.id for model in client.models.list()] == [
    "codebase",
    "review-bugs",
    "review-report",
    "review-security",
    "starter",
]
assert client.models.retrieve("starter").id == "starter"

whole = client.chat.completions.create(model="starter", messages=messages)
assert (whole.choices[0].message.content, whole.usage.total_tokens) == ("whole", 110)

usage = {"include_usage": True}
with client.chat.completions.stream(model="starter", messages=messages, stream_options=usage) as stream:
    final = stream.get_final_completion()
assert (final.choices[0].message.content, final.choices[0].finish_reason) == ("in pieces", "stop")
assert final.usage.prompt_tokens == 100

assert isinstance(failure(model="nobody"), openai.NotFoundError)
assert "Refused upstream" in failure(model="starter").message
assert "Refused upstream" in failure(model="starter", stream=True).message
