from detpost.cli import main

main()
