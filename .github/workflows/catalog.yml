name: Catalog

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  check:
    name: The core connectors still work
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install stable --profile minimal && rustup default stable
      - run: cargo build --locked
      # A connector would fall back to the runner's own npx and uvx, and hide a download that no longer works.
      - run: target/debug/muaz runtime install
        env:
          MUAZ_RUNTIME_DIR: ${{ runner.temp }}/runtimes
      - run: scripts/check-catalog target/debug/muaz
        env:
          MUAZ_RUNTIME_DIR: ${{ runner.temp }}/runtimes
          GITHUB_TOKEN: ${{ secrets.CATALOG_GITHUB_TOKEN || github.token }}
