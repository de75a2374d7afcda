name: edgeproof compare
description: >-
  Build the models of the base commit and of this one, time them in interleaved pairs on one runner,
  and fail on a regression. Needs Python 3.11 or newer, and a checkout with fetch-depth 2.
inputs:
  build:
    description: A bash command, run in each commit's files, that writes .tflite or .onnx files into $OUT.
    required: true
  base:
    description: The commit to compare with. On a pull request, HEAD^ is the branch that it goes into.
    default: HEAD^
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
      shell: bash
      run: command -v edgeproof || python -m pip install --quiet "$GITHUB_ACTION_PATH/../../.."

    - name: Build both commits and compare them
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        BUILD: ${{ inputs.build }}
        ARGUMENTS: ${{ inputs.arguments }}
        NAME: ${{ inputs.name }}
      run: |
        set -f
        # shellcheck disable=SC2086
        "$GITHUB_ACTION_PATH/compare-commits" "$BASE" "$BUILD" "$RUNNER_TEMP/edgeproof-$NAME" $ARGUMENTS

    - name: Update the comment
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event_name == 'pull_request' }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ github.token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        NAME: ${{ inputs.name }}
      run: python -I "$GITHUB_ACTION_PATH/comment.py" "$RUNNER_TEMP/edgeproof-$NAME/report.md" "$PULL_REQUEST" "$NAME"
