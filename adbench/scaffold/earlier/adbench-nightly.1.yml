# Results gather on the branch adbench-results, and the reports go to GitHub Pages (set its source
# to GitHub Actions). For CUDA, set the repository variable ADBENCH_GPU_RUNNER to a runner's label.
name: adbench nightly
on:
  schedule:
    - cron: "17 2 * * 1-6"
    - cron: "17 2 * * 0" # the full matrix
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: adbench-nightly
env:
  ADBENCH_MATRIX: ${{ github.event.schedule == '17 2 * * 0' && 'full' || 'core' }}
jobs:
  cpu:
    runs-on: ubuntu-latest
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
      - if: ${{ always() }}
        run: adbench ci push
  cuda:
    if: vars.ADBENCH_GPU_RUNNER != ''
    runs-on: ${{ vars.ADBENCH_GPU_RUNNER }}
    timeout-minutes: 240
    permissions:
      contents: write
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
      - run: adbench ci nightly --device cuda
      - if: ${{ always() }}
        run: adbench ci push
  publish:
    needs: [cpu, cuda]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    permissions:
      contents: read
      pages: write
      id-token: write
    environment: github-pages
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
      - uses: ./.github/actions/adbench
        with:
          device: none
      - run: adbench ci fetch
      - run: adbench ci publish --gate --out "$RUNNER_TEMP/site" >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-pages-artifact@v4
        with:
          path: ${{ runner.temp }}/site
      - if: ${{ !cancelled() }}
        uses: actions/deploy-pages@v4
