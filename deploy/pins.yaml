# An example for MUAZ_CONFIG_FILE. Users can tighten these, and never loosen them. docs/tenants.md has every pin.

budget:
  daily_tokens: 5000000
retention_days: 90

web_tools:
  allow_private_hosts: false
  denied_urls: ["https://*.internal.example.com/*"]

# The only stdio connectors that users may add.
mcp:
  allowed_commands:
    - npx -y @modelcontextprotocol/server-memory@2026.8.31
    - uvx mcp-server-fetch@2026.10.24

# For no commands at all:
# tools:
#   blocked: [shell]
