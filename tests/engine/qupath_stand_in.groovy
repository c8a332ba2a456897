// Runs a script against stand-ins for the calls that it makes to QuPath.
def (script, slide, width, height, selection) = args as List

def calibration = new Expando(hasPixelSizeMicrons: { true }, getAveragedPixelSizeMicrons: { 0.5d })
def server = new Expando(
    getURIs: { [new File(slide).toURI()] },
    getWidth: { width as int },
    getHeight: { height as int },
    getPixelCalibration: { calibration },
)
def objects = [new Expando(isAnnotation: { false })]
if (selection) {
    objects << new Expando(isAnnotation: { true }, geojson: new File(selection).text)
}

new GroovyShell(new Binding(
    getCurrentImageData: { new Expando(getServer: { server }) },
    getSelectedObjects: { objects },
    exportObjectsToGeoJson: { Collection chosen, String path, String option ->
        assert chosen.size() == 1 && option == 'FEATURE_COLLECTION'
        new File(path).text = chosen[0].geojson
    },
    importObjectsFromFile: { String path -> println("IMPORTED ${path}") },
)).evaluate(new File(script))
