# adbench template 5. `adbench init --ci --update` reads this line.
# Runs the pull request's code, so its token can only read. adbench-comment.yml posts the result.
name: adbench pull request
on:
  pull_request:
    # GitHub waits for ever for a required check that it has skipped: then remove this line.
    paths-ignore: ["**.md", "**.rst", "docs/**", "doc/**", "LICENSE"]
permissions:
  contents: read
concurrency:
  group: adbench-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  compare:
    runs-on: ubuntu-latest
    timeout-minutes: 75
    env:
      ADBENCH_MACHINE: github-cpu
      BASE: ${{ github.event.pull_request.base.sha }}
      HEAD: ${{ github.event.pull_request.head.sha }}
      # A slowdown, a changed answer or a rise in memory fails the job. With "" it is only reported.
      GATE: "yes"
    steps:
      # This is the merge commit, which has the action and the suites even if the branch has not.
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - name: Fetch both sides' LFS files
        # Only this step has the token, and it comes before any code of the pull request.
        env:
          TOKEN: ${{ github.token }}
        run: |
          login=$(printf 'x-access-token:%s' "$TOKEN" | base64 -w0)
          git -c "http.$GITHUB_SERVER_URL/.extraheader=AUTHORIZATION: basic $login" \
            lfs fetch origin "$(git merge-base "$BASE" "$HEAD")" "$HEAD"
      - uses: ./.github/actions/adbench
      - name: Compare with the merge base
        run: >-
          adbench compare "$BASE...${HEAD:-HEAD}" --budget 45m ${GATE:+--gate}
          --out "$RUNNER_TEMP/report" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - name: Estimate GPU memory
        if: ${{ !cancelled() }}
        run: >-
          adbench compare "$BASE...${HEAD:-HEAD}" --estimate-gpu --budget 10m ${GATE:+--gate}
          --out "$RUNNER_TEMP/report/estimate" --format markdown >> "$GITHUB_STEP_SUMMARY"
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
