from shotpick_cli import main

main()
