type: telegram-watch
credential: bot
chatId: 12345678
command: /disk
