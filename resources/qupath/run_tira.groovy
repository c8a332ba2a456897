/*
 * Score the open image with TIRA, or only its selected annotations, and load the result.
 * Of those selected, one of class Tumor is your outline of the tumor, and one of an ignored class
 * (such as Ignore*) is left out. For research, not for diagnosis.
 *
 * Set the three lines below, then choose Run. Written for QuPath 0.5 to 0.7.
 */

// The full path of the program, as printed by `tira doctor`. On Windows, write / for each \.
def tira = System.getenv('TIRA_COMMAND') ?: 'tira'
// A model folder, or '' for the starter model.
def model = System.getenv('TIRA_MODEL') ?: ''
// colorectal, gastric, endometrial or other. With '', the model's own organ is assumed.
def organ = System.getenv('TIRA_ORGAN') ?: ''

def imageData = getCurrentImageData()
if (imageData == null) {
    throw new IllegalStateException('Open an image first.')
}
def server = imageData.getServer()
def uris = server.getURIs() as List
if (uris.size() != 1 || uris[0].getScheme() != 'file') {
    throw new IllegalStateException('TIRA needs an image that is one file on this computer.')
}
// TIRA reads the file itself, so QuPath must show the file as it is. QuPath names each transform
// in the server's type, as in 'OpenSlide (Rotate 180)'. Only the bare readers are let through.
def reader = /OpenSlide( \(ICC profile\))?|Bio-Formats|ImageJ server/
if (!(server.getServerType() ==~ /$reader|Generated pyramid \(($reader)\)/)) {
    throw new IllegalStateException(
        "QuPath shows a transformed image (${server.getServerType()}), on which TIRA's objects " +
        'would be misplaced. Add the file to the project again, without rotating or changing it.')
}
if (server.getPath() =~ /[\[ ](--series, (?!0\b)|--name, )[^\[]*\]$/) {
    throw new IllegalStateException(
        'This is one of several images in its file, and TIRA may read another. Open the file ' +
        'through OpenSlide, or export this image as an OME-TIFF of its own.')
}
def slide = java.nio.file.Paths.get(uris[0]).toString()
def out = java.nio.file.Files.createTempDirectory('tira').toFile()

// A list of arguments goes to the program as it is, whatever characters the names hold.
def command = [tira, 'predict', slide, '--out', out.path]
command += ['--qupath-size', server.getWidth(), server.getHeight()]
def calibration = server.getPixelCalibration()
if (calibration.hasPixelSizeMicrons()) {
    // One number would stretch pixels that are not square, so those are left to the file.
    def aspect = calibration.getPixelWidthMicrons() / calibration.getPixelHeightMicrons()
    if (Math.abs(aspect - 1) < 0.01) {
        command += ['--mpp', calibration.getAveragedPixelSizeMicrons()]
    }
}
if (model) {
    command += ['--model', model]
}
if (organ) {
    command += ['--organ', organ]
}
def selected = getSelectedObjects().findAll { it.isAnnotation() }
if (selected) {
    def region = new File(out, 'region.geojson').path
    exportObjectsToGeoJson(selected, region, 'FEATURE_COLLECTION')
    command += ['--region', region]
    def outlinesTumor = selected.any {
        def classes = it.getPathClass()?.toString()?.toLowerCase()?.split(':')*.trim() ?: ['']
        def isFromTira = it.isLocked() && it.getName() =~ /^TIRA( \(partial\))?: /
        classes[0] in ['tumor', 'tumour'] && !classes.any { it.endsWith('*') } && !isFromTira
    }
    if (outlinesTumor) {
        def outline = new File(out, 'tumor.geojson').path
        // TIRA would take an annotation of no class for tumor too. Here it only marks the region.
        exportObjectsToGeoJson(selected.findAll { it.getPathClass() }, outline, 'FEATURE_COLLECTION')
        command += ['--tumor', outline]
    }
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
