"""muaz as a user meets it: commands in a throwaway home, and tool calls made by a scripted model."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rig import Install


class Failure(Exception):
    """What muaz said when a command or a call failed."""


@dataclass
class User:
    install: Install

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        print("$ muaz", *arguments, file=sys.stderr)
        return subprocess.Popen(
            [self.install.binary, *arguments],
            env=self.install.variables,
            cwd=self.install.work,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments: str) -> str:
        return finish(self.start(*arguments))

    def tools(self, connector: str) -> dict[str, Any]:
        """The remembered definitions, by name."""
        listed = json.loads(self.run("mcp", "tools", connector, "--json"))
        return {tool["definition"]["name"]: tool["definition"] for tool in listed}

    def call(self, connector: str, tool: str, arguments: object) -> str:
        """Has an agent call the tool, in a new process, and gives what the model was told."""
        agents = self.install.root / Path(".muaz/plugins/local/agents")
        agents.mkdir(parents=True, exist_ok=True)
        (agents / "caller.yaml").write_text(json.dumps({"prompt": "Call.", "tools": {"mcp": {connector: "auto"}}}))
        call = json.dumps({"name": f"{connector}__{tool}", "arguments": arguments})
        session = json.loads(self.run("run", "--json", "--agent", "caller", call))["session"]
        events = json.loads(self.run("sessions", "show", session, "--json"))["events"]
        (result,) = (event["data"] for event in events if event["event"] == "tool_result")
        if result["is_error"]:
            raise Failure(result["output"])
        return str(result["output"])


def finish(process: subprocess.Popen[str]) -> str:
    output, errors = process.communicate()
    if process.returncode != 0:
        raise Failure(errors.strip())
    return output
