on: { pull_request: {}, push: { branches: [main] } } # A push only builds, to fill the cache.
permissions: { contents: read, pull-requests: write }
jobs:
  opbench:
    runs-on: ubuntu-latest
    steps:
      - { uses: actions/checkout@v5, with: { persist-credentials: false, submodules: recursive } }
      - { uses: actions/setup-python@v6, with: { python-version: "3.12" } }
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - { uses: OWNER/opbench@main, with: { suite: benchmarks } }
