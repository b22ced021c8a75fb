# adbench template 5. `adbench init --ci --update` reads this line.
# Results gather on the branch adbench-results. The report is the job summary and an artifact.
# Repository variables add more: ADBENCH_GPU_RUNNER is the label of a runner with a GPU,
# ADBENCH_ISSUE=true keeps an issue up to date, and ADBENCH_PAGES=true deploys the report to GitHub
# Pages, in place of any site that is there.
name: adbench nightly
on:
  schedule:
    - cron: "17 2 * * 1-6"
    - cron: "17 2 * * 0" # the full matrix
  workflow_dispatch:
permissions:
  contents: read
env:
  ADBENCH_MATRIX: ${{ github.event.schedule == '17 2 * * 0' && 'full' || 'core' }}
jobs:
  cpu:
    runs-on: ubuntu-latest
    concurrency: adbench-nightly-${{ matrix.shard }}
    timeout-minutes: 240
    permissions:
      contents: write
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      ADBENCH_MACHINE: github-cpu
      SHARD: ${{ matrix.shard }}/${{ strategy.job-total }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/adbench
      - run: adbench ci fetch
      - run: adbench ci nightly --device cpu --shard "$SHARD"
      - name: Estimate GPU memory
        if: ${{ !cancelled() }}
        run: adbench ci nightly --estimate-gpu --shard "$SHARD"
      - if: ${{ always() }}
        run: adbench ci push
  # This job makes its own report, so that a runner that is down holds up nothing else.
  cuda:
    if: vars.ADBENCH_GPU_RUNNER != ''
    runs-on: ${{ vars.ADBENCH_GPU_RUNNER }}
    concurrency: adbench-nightly-cuda
    timeout-minutes: 240
    permissions:
      contents: write
      issues: write
    env:
      ADBENCH_MACHINE: github-cuda
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/adbench
        with:
          device: cuda
      - run: adbench ci fetch
      - run: adbench ci nightly --device cuda --night "$GITHUB_RUN_ID-cuda"
      - if: ${{ always() }}
        run: adbench ci push
      - if: ${{ !cancelled() }}
        run: >-
          adbench ci publish --gate --night "$GITHUB_RUN_ID-cuda"
          --out "$RUNNER_TEMP/site" >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() && vars.ADBENCH_ISSUE == 'true' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: adbench ci issue --night "$GITHUB_RUN_ID-cuda"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: adbench-report-cuda
          path: ${{ runner.temp }}/site
          overwrite: true
  publish:
    needs: [cpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    outputs:
      pages: github-pages-${{ github.run_attempt }}
    permissions:
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/adbench
        with:
          device: none
      - run: adbench ci fetch
      - run: adbench ci publish --gate --out "$RUNNER_TEMP/site" >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() && vars.ADBENCH_ISSUE == 'true' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: adbench ci issue
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: adbench-report
          path: ${{ runner.temp }}/site
          overwrite: true
      - if: ${{ !cancelled() && vars.ADBENCH_PAGES == 'true' }}
        uses: actions/upload-pages-artifact@v5
        with:
          name: github-pages-${{ github.run_attempt }}
          path: ${{ runner.temp }}/site
  pages:
    needs: [publish]
    if: ${{ !cancelled() && vars.ADBENCH_PAGES == 'true' }}
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/deploy-pages@v5
        with:
          artifact_name: ${{ needs.publish.outputs.pages }}
  rank:
    if: github.event.schedule == '17 2 * * 0'
    runs-on: ubuntu-latest
    timeout-minutes: 240
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/adbench
      - run: >-
          adbench rank --if-any --device cpu --budget 200m
          --out "$RUNNER_TEMP/ranking" --format markdown >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }} # the site shows it from the next night on
        run: adbench ci push
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: adbench-ranking
          path: |
            ${{ runner.temp }}/ranking
            **/rankings/*.comparison
          if-no-files-found: ignore
          overwrite: true
