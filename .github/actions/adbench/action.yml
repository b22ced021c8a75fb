name: Set up adbench
description: Installs adbench and, for jobs that measure, the frameworks.
inputs:
  device:
    description: cpu, cuda, or none for a job that only reports.
    default: cpu
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: "3.11"
    - if: inputs.device == 'none'
      shell: bash
      run: pip install .
    - if: inputs.device == 'cpu'
      shell: bash
      run: |
        echo "PIP_EXTRA_INDEX_URL=https://download.pytorch.org/whl/cpu" >> "$GITHUB_ENV"
        pip install --extra-index-url https://download.pytorch.org/whl/cpu -c constraints.txt ".[torch,jax]" ninja
    - if: inputs.device == 'cuda'
      shell: bash
      run: pip install -c constraints.txt ".[torch,jax]" "jax[cuda13]" ninja
