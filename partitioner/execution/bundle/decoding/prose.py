"""The text that a language model is verified on, where its user gives none."""

SAMPLE_TEXT = (
    "The ferry leaves at a quarter past six, and by then the baker on the quay has sold most of "
    "her bread. Regular passengers know which bench stays dry when the wind comes from the west. "
    "Visitors stand at the rail, take pictures of the lighthouse, and get wet.\n\n"
    "A bicycle pump grows warm in use because squeezing a gas takes work, and that work has to go "
    "somewhere. The reverse is also true: air that rushes out of a tyre feels cold. A refrigerator "
    "does both in turn, and so moves heat from the inside of the box to the kitchen.\n\n"
    '"Did you remember to water the tomatoes?" asked Ruth.\n'
    '"I meant to," said her brother, "but it looked like rain, and then I forgot all about it."\n\n'
    "To make the soup, fry two onions in a little oil until they are soft. Add 250 grams of red "
    "lentils and a litre of water, and let it simmer for twenty minutes. Season with salt, pepper "
    "and the juice of half a lemon.\n\n"
    "The town council voted on Tuesday, by 14 to 9, to keep the library open on Sundays. The extra "
    "hours will cost about 38,000 pounds a year. Opponents said that the money should be spent on "
    "repairing the roof of the swimming pool.\n\n"
    "If the program cannot find the file, it prints an error and stops. Check that the path is "
    "spelled correctly and that you have permission to read the folder.\n\n"
    "Am Samstag sind wir früh aufgestanden, weil der Zug in die Berge schon um sieben Uhr fuhr. "
    "Oben lag noch Schnee.\n\n"
    "Ma grand-mère habitait une petite maison près de la rivière. Chaque été, nous y passions "
    "trois semaines.\n\n"
    "El mercado abre a las ocho, pero es mejor llegar antes si quieres comprar pescado fresco.\n\n"
    "Вчера весь день шёл дождь, и мы остались дома.\n\n"
    "今天天气很好，我们去公园散步吧。\n"  # noqa: RUF001
)
