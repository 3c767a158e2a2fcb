name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions: {}

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # One test builds an image with the first release's code.
      - name: Install micromamba, which fetches the peer tools
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Allow user namespaces
        run: .github/actions/setup/user-namespaces.sh
      - run: .ci/run
