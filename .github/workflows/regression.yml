name: Regression

# Never pull_request_target: this runs the pull request's own code. A fork gets no secret and a read-only token.
on:
  pull_request:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: regression-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true

jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pull-requests: write # for the comment
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
          cache: pip
      - id: compare
        uses: ./.github/actions/compare
        with:
          # PYTHONPATH makes each commit build with its own source, and not with the installed copy.
          build: |
            export PYTHONPATH=$PWD
            python export/build.py mobilenet --int8 --out "$OUT/mobilenet"
            python export/build.py shufflenet --int8 --weights random --out "$OUT/shufflenet"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: regression-reports
          path: ${{ steps.compare.outputs.reports }}
          if-no-files-found: ignore
