id: on-order
name: On order webhook
type: webhook
hookId: 6d0c51e2a7b94f38b1c5e07a9d2f4c86
