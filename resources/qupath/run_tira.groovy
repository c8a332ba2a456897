/*
 * Score the open image with TIRA, or only its selected annotations, and load the result.
 * A selected annotation of class Ignore* is excluded. For research, not for diagnosis.
 *
 * Set the two lines below, then choose Run. Written for QuPath 0.5 and 0.6.
 */

// The full path of the program, as printed by `tira doctor`. On Windows, write / for each \.
def tira = System.getenv('TIRA_COMMAND') ?: 'tira'
// A model folder, or '' for the starter model.
def model = System.getenv('TIRA_MODEL') ?: ''

def imageData = getCurrentImageData()
if (imageData == null) {
    throw new IllegalStateException('Open an image first.')
}
def server = imageData.getServer()
def uris = server.getURIs() as List
if (uris.size() != 1 || uris[0].getScheme() != 'file') {
    throw new IllegalStateException('TIRA needs an image that is one file on this computer.')
}
def slide = java.nio.file.Paths.get(uris[0]).toString()
def out = java.nio.file.Files.createTempDirectory('tira').toFile()

// A list of arguments goes to the program as it is, whatever characters the names hold.
def command = [tira, 'predict', slide, '--out', out.path]
command += ['--qupath-size', server.getWidth(), server.getHeight()]
def calibration = server.getPixelCalibration()
if (calibration.hasPixelSizeMicrons()) {
    command += ['--mpp', calibration.getAveragedPixelSizeMicrons()]
}
if (model) {
    command += ['--model', model]
}
def selected = getSelectedObjects().findAll { it.isAnnotation() }
if (selected) {
    def region = new File(out, 'region.geojson').path
    exportObjectsToGeoJson(selected, region, 'FEATURE_COLLECTION')
    command += ['--region', region]
}

def builder = new ProcessBuilder(command.collect { it.toString() }).redirectErrorStream(true)
builder.environment().put('PYTHONUTF8', '1')
def process
try {
    process = builder.start()
} catch (IOException error) {
    throw new IOException("Cannot start '${tira}'. Put its full path at the top of this script.", error)
}
try {
    process.getInputStream().eachLine('UTF-8') { println(it) }
    if (process.waitFor() != 0) {
        throw new IllegalStateException('TIRA could not score the image. The reason is printed above.')
    }
} finally {
    process.destroy()
}

// Objects of an earlier run are kept: they may have been edited since.
def result = out.listFiles().collect { new File(it, 'qupath.geojson') }.find { it.isFile() }
importObjectsFromFile(result.path)
println("The report is ${new File(result.parentFile, 'report.html')}")
