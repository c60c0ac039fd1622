name: download-artifact
description: Copies from $ARTIFACTS. One match loses its subfolder, and no match of a pattern is no error.
inputs:
  name: { description: One artifact, default: "" }
  pattern: { description: Several artifacts, default: "" }
  path: { description: A folder, required: true }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        WANTED: ${{ inputs.name || inputs.pattern }}
        FOLDER: ${{ inputs.path }}
      run: |
        shopt -s nullglob
        found=("$ARTIFACTS"/$WANTED)
        case ${#found[@]} in
          0) ;;
          1) mkdir -p "$FOLDER" && cp -r "${found[0]}"/. "$FOLDER" ;;
          *) mkdir -p "$FOLDER" && cp -r "${found[@]}" "$FOLDER" ;;
        esac
