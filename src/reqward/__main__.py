from reqward.cli import main

main()
