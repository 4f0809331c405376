from spanledger.cli.main import main

main()
