id: save-order
name: Save the order
type: command
script: |
  { cat; echo; } >> orders.log
  printf 'order %s is saved' "$ORDER"
stdin: "{{ $parent.text }}"
env: {ORDER: "{{ $parent.json.id }}"}
schedule:
  - {type: afterParent, parent: on-order, on: succeeded}
