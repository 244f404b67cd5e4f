from shunter_console.main import main

main()
