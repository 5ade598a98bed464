from daemon_client.cli import main

main()
