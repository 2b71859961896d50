on: pull_request
permissions: { contents: read, pull-requests: write }
jobs:
  opbench:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - { uses: actions/setup-python@v6, with: { python-version: "3.12" } }
      - run: pip install torch --index-url https://download.pytorch.org/whl/cpu
      - { uses: OWNER/opbench@main, with: { suite: benchmarks } }
