// Runs a script against stand-ins for the calls that it makes to QuPath, once for each image in
// a JSON file. An image has a `slide`, a `size`, and may have a `type`, `id`, `mpp` and `selected`.
import groovy.json.JsonOutput
import groovy.json.JsonSlurper

def (script, images) = args as List
def parsed = new GroovyShell().parse(new File(script))

for (image in new JsonSlurper().parse(new File(images), 'UTF-8')) {
    def (mppX, mppY) = image.mpp ?: [0.5d, 0.5d]
    def calibration = new Expando(
        hasPixelSizeMicrons: { true },
        getPixelWidthMicrons: { mppX },
        getPixelHeightMicrons: { mppY },
        getAveragedPixelSizeMicrons: { (mppX + mppY) / 2 },
    )
    def server = new Expando(
        getURIs: { [new File(image.slide).toURI()] },
        getServerType: { image.type ?: 'OpenSlide' },
        getPath: { image.id ?: "OpenslideImageServer: ${image.slide}" },
        getWidth: { image.size[0] },
        getHeight: { image.size[1] },
        getPixelCalibration: { calibration },
    )
    def annotations = (image.selected ?: []).collect { feature ->
        def about = feature['properties']
        new Expando(
            feature: feature,
            isAnnotation: { true },
            isLocked: { about.isLocked ?: false },
            getName: { about.name },
            getPathClass: { about.classification },
        )
    }
    parsed.binding = new Binding(
        getCurrentImageData: { new Expando(getServer: { server }) },
        getSelectedObjects: { [new Expando(isAnnotation: { false })] + annotations },
        exportObjectsToGeoJson: { Collection chosen, String path, String option ->
            assert option == 'FEATURE_COLLECTION'
            new File(path).text = JsonOutput.toJson(chosen*.feature)
        },
        importObjectsFromFile: { String path -> println("IMPORTED ${path}") },
    )
    try {
        parsed.run()
    } catch (IllegalStateException refusal) {
        println("REFUSED ${refusal.message}")
    }
}
