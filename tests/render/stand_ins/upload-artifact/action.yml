name: upload-artifact
description: Copies a folder or a file to $ARTIFACTS without modes or hidden files. Names that match $LOSE vanish.
inputs:
  name: { description: The artifact, required: true }
  path: { description: A folder or a file, required: true }
outputs:
  artifact-url: { description: Where it is, value: "artifact:${{ inputs.name }}" }
runs:
  using: composite
  steps:
    - shell: bash
      env:
        NAME: ${{ inputs.name }}
        FOLDER: ${{ inputs.path }}
      run: |
        [[ $NAME != *[\"\:\<\>\|\*\?\\/]* ]]
        [[ -n $LOSE && $NAME == *"$LOSE"* ]] && exit
        mkdir "$ARTIFACTS/$NAME"
        [[ -f $FOLDER ]] && exec cp "$FOLDER" "$ARTIFACTS/$NAME"
        cp -r --no-preserve=mode "$FOLDER"/* "$ARTIFACTS/$NAME"
