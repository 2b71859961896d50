name: opbench
description: Time a pull request beside its base, and fail if an operator got slower or wrong.
inputs:
  suite:
    description: A benchmark file or folder.
    default: benchmarks
  base:
    description: The branch to compare with.
    default: ${{ github.base_ref || github.event.repository.default_branch }}
  arguments:
    description: Further flags of `opbench compare`, split at spaces.
    default: ""
  token:
    description: For the comment. Without the right to write, the job's summary gets it.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - name: Fetch the base
      shell: bash
      env:
        BASE: ${{ inputs.base }}
      run: |
        deepen=()
        if [ "$(git rev-parse --is-shallow-repository)" = true ]; then deepen=(--unshallow); fi
        git fetch --quiet --no-tags "${deepen[@]}" origin \
          "+refs/heads/$BASE:refs/remotes/origin/$BASE" "$(git rev-parse HEAD)"
    - name: Install opbench beside the job's torch
      shell: bash
      run: command -v opbench || python -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Restore earlier builds
      uses: actions/cache/restore@v4
      with:
        path: ~/.cache/opbench
        key: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-
    - name: Compare
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        BASE: ${{ inputs.base }}
        GITHUB_TOKEN: ${{ inputs.token }}
        MATRIX_INDEX: ${{ strategy.job-index }}
        OPBENCH_CACHE__LIMIT_GB: 2
        SUITE: ${{ inputs.suite }}
      run: |
        read -ra arguments <<< "$ARGUMENTS"
        opbench compare "origin/$BASE" . --suite "$SUITE" --comment "${arguments[@]}"
    - name: Keep the builds, whatever the verdict
      if: ${{ !cancelled() }}
      uses: actions/cache/save@v4
      with:
        path: ~/.cache/opbench
        key: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
