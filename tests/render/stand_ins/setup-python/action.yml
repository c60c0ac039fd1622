name: setup-python
description: Offers the Python that runs the tests.
runs:
  using: composite
  steps:
    - shell: bash
      run: echo "$PYTHON_BIN" >>"$GITHUB_PATH"
