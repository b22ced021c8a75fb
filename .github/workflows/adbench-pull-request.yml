# adbench template 4. `adbench init --ci --update` reads this line.
# Runs the pull request's code, so its token can only read. adbench-comment.yml posts the result.
name: adbench pull request
on: pull_request
permissions:
  contents: read
concurrency:
  group: adbench-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      ADBENCH_MACHINE: github-cpu
    steps:
      # This is the merge commit, which has the action and the suites even if the branch has not.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: ./.github/actions/adbench
      - name: Compare with the merge base
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
          HEAD: ${{ github.event.pull_request.head.sha }}
          # A slowdown or a changed answer fails the job. Make this "" to only report them.
          GATE: "yes"
        run: >-
          adbench compare "$BASE...${HEAD:-HEAD}" --budget 45m ${GATE:+--gate}
          --out "$RUNNER_TEMP/report" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: adbench-report
          path: ${{ runner.temp }}/report
          overwrite: true
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: adbench-comparison
          path: "**/comparisons/*.comparison"
          include-hidden-files: true
          overwrite: true
