name: opbench
description: Time a pull request beside its base, and fail if an operator got slower or wrong.
inputs:
  suite:
    description: A benchmark file or folder.
    default: benchmarks
  base:
    description: The branch to compare with.
    default: ${{ github.event.pull_request.base.ref || github.event.repository.default_branch }}
  arguments:
    description: Further flags of `opbench compare`, split at spaces.
    default: ""
  token:
    description: For fetching the base, and for the comment. Without the right to write, the job's summary gets the text.
    default: ${{ github.token }}
runs:
  using: composite
  steps:
    - name: Fetch the base
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: python3 -I "$GITHUB_ACTION_PATH/infra/github_action.py" fetch
    - name: Install opbench beside the job's torch
      shell: bash
      run: command -v opbench || python -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Restore earlier builds
      uses: actions/cache/restore@v4
      with:
        path: ~/.cache/opbench
        key: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
        restore-keys: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-
    - name: Compare, or only build on a push to the base
      shell: bash
      env:
        ARGUMENTS: ${{ inputs.arguments }}
        BASE: ${{ inputs.base }}
        GITHUB_TOKEN: ${{ inputs.token }}
        MATRIX_INDEX: ${{ strategy.job-index }}
        OPBENCH_CACHE__LIMIT_GB: 2
        SUITE: ${{ inputs.suite }}
      run: python3 -I "$GITHUB_ACTION_PATH/infra/github_action.py" run
    - name: Keep the builds, whatever the verdict
      # Other events, such as pull_request_target, would save a fork's files as the base's cache.
      if: ${{ !cancelled() && (github.event_name == 'push' || github.event_name == 'pull_request') }}
      uses: actions/cache/save@v4
      with:
        path: ~/.cache/opbench
        key: opbench-${{ runner.os }}-${{ github.job }}-${{ strategy.job-index }}-${{ github.sha }}
