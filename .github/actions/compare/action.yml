name: edgeproof compare
description: >-
  Build the models of the base commit and of this one, time them in interleaved pairs on one runner, count
  them on a simulated ARM core, and fail on a regression. Needs Python 3.11 or newer, and a checkout with fetch-depth 2.
inputs:
  build:
    description: A bash command, run in each commit's files, that writes .tflite or .onnx files into $OUT.
    required: true
  base:
    description: The commit to compare with. On a pull request, HEAD^ is the branch that it goes into.
    default: HEAD^
  targets:
    description: >-
      Where to measure, split at spaces. By default the runner's CPU and, on x86-64 Linux, sim:cortex-a76,
      unless `arguments` has --target or --threads. Only the first one scores any --data.
    default: ""
  arguments:
    description: More options for `edgeproof compare`, split at spaces and line ends.
    default: ""
  comment:
    description: Keep one comment on the pull request up to date. Needs the permission to write pull requests.
    default: "true"
  name:
    description: Keeps the reports and comments of several uses in one workflow apart.
    default: models
outputs:
  reports:
    description: A folder with report.md, junit.xml, comparison.json, github-benchmark.json and bencher.json.
    value: ${{ runner.temp }}/edgeproof-${{ inputs.name }}
runs:
  using: composite
  # Inputs reach the shell only through the environment, so none of them is ever read as part of a script.
  steps:
    - name: Install edgeproof
      id: install
      shell: bash
      run: |
        command -v edgeproof || python -m pip install --quiet "$GITHUB_ACTION_PATH/../../.."
        cd "$GITHUB_ACTION_PATH/../../../runtime_bench/targets/sim"
        echo "simulator=$(cat counter.c install.py packages.toml | cksum | tr ' ' -)" >>"$GITHUB_OUTPUT"

    # What a pull request saves serves only that one. What a run on the default branch saves serves them all.
    - name: Keep the simulator between runs
      if: ${{ runner.os == 'Linux' && runner.arch == 'X64' && (inputs.targets == '' || contains(inputs.targets, 'sim:')) }}
      uses: actions/cache@v5
      with:
        path: ~/.cache/edgeproof/sim/tools-*
        key: edgeproof-sim-${{ steps.install.outputs.simulator }}

    - name: Build both commits and compare them
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        BUILD: ${{ inputs.build }}
        TARGETS: ${{ inputs.targets }}
        ARGUMENTS: ${{ inputs.arguments }}
        NAME: ${{ inputs.name }}
      run: |
        set -f
        if [[ -z $TARGETS && $RUNNER_OS-$RUNNER_ARCH == Linux-X64 && $ARGUMENTS != *--t@(arget|hreads)* ]]; then
          TARGETS="cpu sim:cortex-a76"
        fi
        options=()
        for target in $TARGETS; do
          options+=(--target "$target")
        done
        # shellcheck disable=SC2086
        "$GITHUB_ACTION_PATH/compare-commits" "$BASE" "$BUILD" "$RUNNER_TEMP/edgeproof-$NAME" "${options[@]}" $ARGUMENTS

    - name: Update the comment
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event_name == 'pull_request' }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        NAME: ${{ inputs.name }}
      run: python -I "$GITHUB_ACTION_PATH/comment.py" "$RUNNER_TEMP/edgeproof-$NAME/report.md" "$PULL_REQUEST" "$NAME"
