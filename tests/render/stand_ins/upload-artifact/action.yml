name: upload-artifact
description: Copies a folder to $ARTIFACTS without modes or hidden files. Names that match $LOSE vanish.
inputs:
  name: { description: The artifact, required: true }
  path: { description: A folder, required: true }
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
        cp -r --no-preserve=mode "$FOLDER"/* "$ARTIFACTS/$NAME"
