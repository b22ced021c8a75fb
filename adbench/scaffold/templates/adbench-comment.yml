# adbench template 5. `adbench init --ci --update` reads this line.
# Has a write token, so it runs only the default branch's code, and takes the artifact as data.
name: adbench comment
on:
  workflow_run:
    workflows: [adbench pull request]
    types: [completed]
permissions:
  actions: read
  contents: read
  pull-requests: write
concurrency:
  group: adbench-comment-${{ github.event.workflow_run.head_sha }}
jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: ./.github/actions/adbench
        with:
          device: none
      - uses: actions/download-artifact@v7
        with:
          name: adbench-comparison
          path: ${{ runner.temp }}/comparison
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
      - env:
          GITHUB_TOKEN: ${{ github.token }}
          COMMIT: ${{ github.event.workflow_run.head_sha }}
        run: adbench ci comment "$RUNNER_TEMP/comparison" --commit "$COMMIT"
