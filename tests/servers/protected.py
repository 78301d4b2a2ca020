"""An MCP server behind OAuth, both by the official SDK. Prints its address; every sign-in is approved."""

import secrets
import socket
import time
from typing import Any

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthToken


class Provider:
    def __init__(self) -> None:
        self.clients: dict[str, Any] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}
        self.issued = 0

    async def get_client(self, client_id: str) -> Any:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Any) -> None:
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client: Any, params: Any) -> str:
        code = secrets.token_hex()
        asked = params.model_dump(exclude={"state"})
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 600, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state, iss=address)

    async def load_authorization_code(self, client: Any, authorization_code: str) -> AuthorizationCode | None:
        return self.codes.get(authorization_code)

    async def exchange_authorization_code(self, client: Any, authorization_code: AuthorizationCode) -> OAuthToken:
        return self.issue(self.codes.pop(authorization_code.code))

    async def load_refresh_token(self, client: Any, refresh_token: str) -> RefreshToken | None:
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client: Any, refresh_token: RefreshToken, scopes: list[str]) -> OAuthToken:
        return self.issue(self.refresh.pop(refresh_token.token))

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    def issue(self, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        self.issued += 1
        access, refresh = f"sdk-access-{self.issued}", f"sdk-refresh-{self.issued}"
        terms = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = AccessToken(token=access, subject=f"grant {self.issued}", **terms)
        self.refresh[refresh] = RefreshToken(token=refresh, **terms)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(grant.scopes))


listener = socket.create_server(("127.0.0.1", 0))
address = f"http://127.0.0.1:{listener.getsockname()[1]}"
provider: Any = Provider()
settings = {
    "issuer_url": address,
    "resource_server_url": f"{address}/mcp",
    "validate_token_resource": True,
    "required_scopes": ["notes"],
    "client_registration_options": ClientRegistrationOptions(enabled=True, valid_scopes=["notes"]),
}
server = MCPServer("protected", auth_server_provider=provider, auth=AuthSettings.model_validate(settings))


@server.tool()
def spend() -> str:
    """Names the grant that the caller's access token came from, and revokes that token."""
    token = get_access_token()
    assert token
    return str(provider.access.pop(token.token).subject)


print(f"{address}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="warning")).run([listener])
