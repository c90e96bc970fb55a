package rig

// ServicesImage has what the network tests run in a guest, beside the tools of the headless image.
const ServicesImage = "test-services"

// ServicesRecipe makes ServicesImage.
const ServicesRecipe = "name: " + ServicesImage + "\npackages: [nodejs, postgresql, python3-psycopg2, python3-requests, python3-websocket]\n"
