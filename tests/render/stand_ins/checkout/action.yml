name: checkout
description: Checks out a commit of $ORIGIN. It knows no branch or tag, as those may be gone by then.
inputs:
  ref: { description: The commit, required: true }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        REF: ${{ inputs.ref }}
      run: |
        [[ $REF =~ ^[0-9a-f]{40}$ ]]
        git init --quiet .
        git fetch --quiet "$ORIGIN" "$REF"
        git checkout --quiet "$REF"
