type: command
script: |
  folder="archive/$(date +%Y-%m)"
  mkdir -p "$folder" && mv -- "$FILE" "$folder/$RUN-$NAME"
env:
  FILE: "{{ $parent.json.path }}"
  NAME: "{{ $parent.json.name }}"
  RUN: "{{ $run.id }}"
schedule:
  - {type: afterParent, parent: on-scan, on: succeeded}
