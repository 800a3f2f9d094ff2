from wsoldeploy.cli.main import main

main()
