"""A stdio MCP server with the tools that the conformance suite's server scenarios call."""

import json
import sys
from typing import Any

TEXT = {"type": "text", "text": "This is a simple text response for testing."}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": "UklGRgQAAABXQVZF"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Embedded."}}
CONTENT: dict[str, list[object]] = {
    "json_schema_2020_12_tool": [TEXT],
    "test_audio_content": [AUDIO],
    "test_custom_headers": [TEXT],
    "test_embedded_resource": [RESOURCE],
    "test_error_handling": [TEXT],
    "test_image_content": [IMAGE],
    "test_logging_tool": [TEXT],
    "test_multiple_content_types": [TEXT, IMAGE, RESOURCE],
    "test_simple_text": [TEXT],
    "test_streaming_elicitation": [TEXT],
    "test_tool_with_progress": [TEXT],
}
STRING = {"type": "string"}
SCHEMAS = {
    "test_custom_headers": {"type": "object", "properties": {"region": {**STRING, "x-mcp-header": "Region"}}},
    "json_schema_2020_12_tool": {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": STRING}}},
        "properties": {
            "address": {"$ref": "#/$defs/address"},
            "contactMethod": {"enum": ["phone", "email"]},
            "phone": STRING,
            "email": STRING,
        },
        "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
        "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
        "then": {"required": ["phone"]},
        "else": {"required": ["email"]},
        "additionalProperties": False,
    },
}


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name: str, progress_token: object) -> object:
    if name == "test_logging_tool":
        send(method="notifications/message", params={"level": "info", "data": "Nobody asked for this."})
    if name == "test_tool_with_progress" and progress_token is not None:
        for progress in (0, 50, 100):
            report = {"progressToken": progress_token, "progress": progress, "total": 100}
            send(method="notifications/progress", params=report)
    return {"content": CONTENT[name], "isError": name == "test_error_handling"}


def answer(method: str, params: dict[str, Any]) -> dict[str, object]:
    if method == "initialize":
        info = {"name": "fixture", "version": "1"}
        return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        tools = [
            {"name": name, "description": "For the suite.", "inputSchema": SCHEMAS.get(name, {"type": "object"})}
            for name in CONTENT
        ]
        return {"result": {"tools": tools}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("_meta", {}).get("progressToken"))}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        if "id" in request:
            send(id=request["id"], **answer(request["method"], request.get("params", {})))
