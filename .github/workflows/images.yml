name: Images

on:
  push:
    branches: [main]
  schedule:
    - cron: "17 4 * * 1" # every Monday, because locking afresh brings in Debian's security updates
  workflow_dispatch:

permissions: {}

concurrency: images

jobs:
  publish:
    if: github.ref == 'refs/heads/main'
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: read
      id-token: write # to sign keyless
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Lock, sign and push every spec in envs/
        uses: ./.github/actions/publish
        with:
          lock: update
          registry: ghcr.io/${{ github.repository }}
          password: ${{ github.token }}
