type: command
script: 'printf "%s\n" "$EMAIL" >> subscribers.txt'
env:
  EMAIL: "{{ $parent.json.fields.Email }}"
schedule:
  - {type: afterParent, parent: on-signup, on: succeeded}
