// What a model's class may need. Its file gets the definitions that it uses, and no others.

import android.graphics.Bitmap
import androidx.camera.core.ImageProxy
import java.io.InputStream
import java.net.URLDecoder
import java.nio.ByteBuffer
import java.nio.ByteOrder
import kotlin.math.abs
import kotlin.math.ceil
import kotlin.math.exp
import kotlin.math.max
import kotlin.math.min
import kotlin.math.round
import kotlin.math.roundToInt
import org.tensorflow.lite.Interpreter

private const val LEAST_SCORE = 0.001f // below which no box counts
private const val MOST_CANDIDATES = 3000 // that NMS looks at
private const val MOST_BOXES = 100 // in one photo
private const val WEIGHT_BITS = 22 // of Pillow's fixed-point weights

data class Guess(val index: Int, val label: String, val probability: Float)

/** In the pixels of the upright photo. */
data class Box(
    val index: Int,
    val label: String,
    val score: Float,
    val left: Float,
    val top: Float,
    val right: Float,
    val bottom: Float,
)

/** The index of a class for each position, and the share of the positions that the commonest have. */
class Classes(val indices: IntArray, val shares: List<Guess>)

/** The index of a class for each of [width] by [height] cells, row by row, or -1 for none. */
class Mask internal constructor(
    val width: Int,
    val height: Int,
    val indices: IntArray,
    /** Of the cells, for the commonest classes. */
    val shares: List<Guess>,
    private val fitted: Fitted,
) {
    /** At a pixel of the upright photo. It is -1 where the model saw nothing. */
    fun classAt(x: Int, y: Int): Int {
        val across = (fitted.place.left + (x + 0.5) * fitted.zoomX) / fitted.width
        val down = (fitted.place.top + (y + 0.5) * fitted.zoomY) / fitted.height
        if (across !in 0.0..<1.0 || down !in 0.0..<1.0) return -1
        return indices[(down * height).toInt() * width + (across * width).toInt()]
    }
}

/** LiteRT copies a direct buffer in the machine's byte order as it is. */
private fun direct(bytes: Int): ByteBuffer = ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder())

private fun ByteBuffer.writeFloats(values: FloatArray) {
    asFloatBuffer().put(values)
}

private fun ByteBuffer.writeBytes(values: FloatArray) {
    for (i in values.indices) put(i, values[i].toInt().toByte())
}

private fun ByteBuffer.quantize(values: FloatArray, scale: Float, zeroPoint: Int) {
    for (i in values.indices) put(i, (round(values[i] / scale) + zeroPoint).toInt().coerceIn(-128, 127).toByte())
}

private fun ByteBuffer.readFloats() = FloatArray(capacity() / 4).also { asFloatBuffer().get(it) }

private fun ByteBuffer.dequantize(scale: Float, zeroPoint: Int) =
    FloatArray(capacity()) { (get(it) - zeroPoint) * scale }

/** The fields in [part] have a scale of their own. Their axis has [fields], each [stride] from the next. */
private fun FloatArray.rescale(fields: Int, stride: Int, part: IntRange, factor: Float) = apply {
    for (i in indices) if (i / stride % fields in part) this[i] *= factor
}

private inline fun FloatArray.mapped(change: (Float) -> Float) = FloatArray(size) { change(this[it]) }

/** ARGB pixels, read a line at a time so that a large photo is never copied whole. */
private class Picture(val width: Int, val height: Int, val row: (Int) -> IntArray, val column: (Int) -> IntArray)

private fun Picture.transposed() = Picture(height, width, column, row)

private fun Picture.mirrored() = Picture(width, height, { row(it).reversedArray() }, { column(width - 1 - it) })

/** Turned as CameraX and ExifInterface tell: flipped first, and then rotated clockwise. */
private fun Picture.upright(rotationDegrees: Int, isFlipped: Boolean): Picture {
    require(rotationDegrees % 90 == 0) { "rotationDegrees is $rotationDegrees, and not a multiple of 90" }
    var picture = if (isFlipped) mirrored() else this
    repeat((rotationDegrees / 90).mod(4)) { picture = picture.transposed().mirrored() }
    return picture
}

/** On white where the bitmap is transparent. */
private fun pictureOf(photo: Bitmap): Picture {
    // ImageDecoder puts a photo on the GPU, where getPixels throws. Android 7 has no Config.HARDWARE to name.
    val bitmap = if (photo.config?.name == "HARDWARE") photo.copy(Bitmap.Config.ARGB_8888, false) else photo

    fun read(x: Int, y: Int, width: Int, height: Int): IntArray {
        val line = IntArray(width * height)
        bitmap.getPixels(line, 0, width, x, y, width, height)
        for (i in line.indices) {
            val alpha = line[i] ushr 24
            if (alpha < 255) line[i] = color { (line[i].level(it) * alpha + 127) / 255 + 255 - alpha }
        }
        return line
    }

    val (width, height) = bitmap.width to bitmap.height
    return Picture(width, height, { read(0, it, width, 1) }, { read(it, 0, 1, height) })
}

/** Of a pixel: channel 0 is red, 1 green and 2 blue. */
private fun Int.level(channel: Int) = (this shr (16 - 8 * channel)) and 255

private inline fun color(levelOf: (Int) -> Int) = (levelOf(0) shl 16) or (levelOf(1) shl 8) or levelOf(2)

/** With ITU-R 601's weights, rounded as Pillow does. */
private fun Picture.grey(): Picture {
    fun convert(line: IntArray) = IntArray(line.size) { i ->
        val luma = (19595 * line[i].level(0) + 38470 * line[i].level(1) + 7471 * line[i].level(2) + 32768) shr 16
        color { luma }
    }
    return Picture(width, height, { convert(row(it)) }, { convert(column(it)) })
}

/** The stretch of a picture's side from [start] to [stop], which is to become [count] pixels. */
private class Span(val start: Double, val stop: Double, val count: Int) {
    constructor(side: Int, count: Int) : this(0.0, side.toDouble(), count)
}

/** Pillow takes a span's ends as floats. */
private val Span.step get() = (stop.toFloat() - start.toFloat()).toDouble() / count

private typealias Resize = (Picture, Span, Span) -> Picture

internal class Place(val left: Int, val top: Int, val width: Int, val height: Int)

/** A photo as the model takes it, and the [place] of the whole photo in these pixels. */
internal class Fitted(
    val width: Int,
    val height: Int,
    val pixels: IntArray,
    val place: Place,
    val photoWidth: Int,
    val photoHeight: Int,
)

private val Fitted.zoomX get() = place.width.toDouble() / photoWidth

private val Fitted.zoomY get() = place.height.toDouble() / photoHeight

private fun Fitted.levels(channels: Int) =
    FloatArray(channels * pixels.size) { pixels[it / channels].level(it % channels).toFloat() }

private fun Picture.packed() = IntArray(width * height).also { for (y in 0..<height) row(y).copyInto(it, y * width) }

/** Keeps the central [fraction] of the short side. */
private fun crop(photo: Picture, width: Int, height: Int, fraction: Double, resize: Resize): Fitted {
    fun zoomed(side: Int, to: Int) = (to / fraction).toInt().toDouble() / side
    fun seen(side: Int, start: Int, length: Int, to: Int) =
        Span(-start.toDouble() * side / length, (to - start).toDouble() * side / length, to)

    val zoom = max(zoomed(photo.width, width), zoomed(photo.height, height))
    val (across, down) = (photo.width * zoom + 1e-6).toInt() to (photo.height * zoom + 1e-6).toInt()
    val place = Place(round((width - across) / 2.0).toInt(), round((height - down) / 2.0).toInt(), across, down)
    val part = resize(photo, seen(photo.width, place.left, across, width), seen(photo.height, place.top, down, height))
    return Fitted(width, height, part.packed(), place, photo.width, photo.height)
}

/** Fits the whole photo into the central [fraction] of a frame of the colour [fill]. */
private fun letterbox(photo: Picture, width: Int, height: Int, fraction: Double, fill: Int, resize: Resize): Fitted {
    val zoom = fraction * min(width.toDouble() / photo.width, height.toDouble() / photo.height)
    val (across, down) = listOf(photo.width, photo.height).map { max(1, round(it * zoom).toInt()) }
    val place = Place((width - across) / 2, (height - down) / 2, across, down)
    val whole = resize(photo, Span(photo.width, across), Span(photo.height, down))
    val pixels = IntArray(width * height) { fill }
    for (y in 0..<down) whole.row(y).copyInto(pixels, (place.top + y) * width + place.left)
    return Fitted(width, height, pixels, place, photo.width, photo.height)
}

/** Keeps the whole photo, and not its aspect ratio. */
private fun stretch(photo: Picture, width: Int, height: Int, resize: Resize): Fitted {
    val whole = resize(photo, Span(photo.width, width), Span(photo.height, height))
    return Fitted(width, height, whole.packed(), Place(0, 0, width, height), photo.width, photo.height)
}

private fun fromRows(rows: List<IntArray>) =
    Picture(rows[0].size, rows.size, rows::get) { x -> IntArray(rows.size) { y -> rows[y][x] } }

/** Keys's cubic, with a = -0.5. */
private fun bicubic(photo: Picture, across: Span, down: Span) = convolve(photo, across, down, radius = 2) { d ->
    if (d < 1) (1.5 * d - 2.5) * d * d + 1 else (((d - 5) * d + 8) * d - 4) * -0.5
}

/** Bilinear, as Pillow has it. */
private fun antialiased(photo: Picture, across: Span, down: Span) = convolve(photo, across, down, radius = 1) { 1 - it }

/** Pillow 13's resize. Android's own has other filters, and does not antialias. */
private fun convolve(photo: Picture, across: Span, down: Span, radius: Int, kernel: (Double) -> Double): Picture {
    fun Picture.alongRows(span: Span): Picture {
        val spread = max(span.step, 1.0) // a wider kernel is what antialiases
        val taps = List(span.count) { x ->
            val centre = span.start.toFloat() + (x + 0.5) * span.step
            val first = max(0, (centre - radius * spread + 0.5).toInt())
            val end = min(width, (centre + radius * spread + 0.5).toInt())
            val weights = (first..<end).map { kernel(abs(it + 0.5 - centre) / spread) }
            val total = weights.sum()
            first to weights.map { (it / total * (1 shl WEIGHT_BITS)).roundToInt() }.toIntArray()
        }

        fun mix(line: IntArray, first: Int, weights: IntArray) = color { channel ->
            var sum = 1 shl (WEIGHT_BITS - 1)
            for (i in weights.indices) sum += weights[i] * line[first + i].level(channel)
            (sum shr WEIGHT_BITS).coerceIn(0, 255)
        }

        return fromRows(
            List(height) { y ->
                val line = row(y)
                IntArray(span.count) { mix(line, taps[it].first, taps[it].second) }
            },
        )
    }

    fun Picture.alongColumns(span: Span) = transposed().alongRows(span).transposed()

    // Each pass rounds and clips, so their order shows.
    val isTall = photo.height - down.count > max(0, 2 * (photo.width - across.count))
    return if (isTall) photo.alongColumns(down).alongRows(across) else photo.alongRows(across).alongColumns(down)
}

private fun nearest(photo: Picture, across: Span, down: Span): Picture {
    // The steps are summed, as in Pillow: a product may round to the other side of a pixel's edge.
    fun sources(span: Span) = generateSequence(span.start.toFloat() + span.step / 2) { it + span.step }
        .take(span.count).map(Double::toInt).toList()

    val columns = sources(across)
    return fromRows(sources(down).map(photo.row).map { line -> IntArray(columns.size) { line[columns[it]] } })
}

/** Reads four pixels for each, as tf.image.resize does. */
private fun bilinear(photo: Picture, across: Span, down: Span): Picture {
    fun neighbours(span: Span, side: Int) = List(span.count) {
        val centre = (span.start + (it + 0.5) * (span.stop - span.start) / span.count - 0.5).coerceIn(0.0, side - 1.0)
        Triple(centre.toInt(), ceil(centre).toInt(), (centre % 1).toFloat())
    }

    fun between(one: Float, other: Float, share: Float) = one + (other - one) * share

    val columns = neighbours(across, photo.width)
    return fromRows(
        neighbours(down, photo.height).map { (top, bottom, shareDown) ->
            val (upper, lower) = photo.row(top) to photo.row(bottom)
            fun at(x: Int, channel: Int) =
                between(upper[x].level(channel).toFloat(), lower[x].level(channel).toFloat(), shareDown)
            IntArray(columns.size) { x ->
                val (left, right, shareAcross) = columns[x]
                color { round(between(at(left, it), at(right, it), shareAcross)).toInt() }
            }
        },
    )
}

private fun sigmoid(logit: Float) = 1 / (1 + exp(-logit))

private fun softmax(logits: FloatArray): FloatArray {
    val highest = logits.max()
    val odds = logits.mapped { exp(it - highest) }
    val total = odds.sum()
    return odds.mapped { it / total }
}

/** A single output is the probability of the second of two classes. */
private fun bothClasses(second: FloatArray) = floatArrayOf(1 - second[0], second[0])

private fun best(probabilities: FloatArray, labels: List<String>, top: Int): List<Guess> =
    probabilities.indices.sortedByDescending { probabilities[it] }.take(top)
        .map { Guess(it, labels[it], probabilities[it]) }

/** The classes that most positions have. */
private fun commonest(indices: IntArray, labels: List<String>, top: Int): List<Guess> {
    val counts = FloatArray(labels.size)
    for (index in indices) if (index >= 0) counts[index]++
    return best(counts.mapped { it / indices.size }, labels, top).filter { it.probability > 0 }
}

/** Of a table whose last axis has the [fields]. */
private fun rowsOf(values: FloatArray, fields: Int) =
    (0..<values.size / fields).asSequence().map { values.copyOfRange(it * fields, (it + 1) * fields) }

/** Of a table whose first axis has the [fields]. */
private fun columnsOf(values: FloatArray, fields: Int): Sequence<FloatArray> {
    val count = values.size / fields
    return (0..<count).asSequence().map { i -> FloatArray(fields) { values[it * count + i] } }
}

/** A tie goes to the first. */
private fun FloatArray.argmax(): Int {
    var found = 0
    for (i in indices) if (this[i] > this[found]) found = i
    return found
}

internal class Corners(val left: Float, val top: Float, val right: Float, val bottom: Float)

/** A box before NMS, in the pixels of the model's input, with the index and the score of its best class. */
internal class Candidate(val corners: Corners, val index: Int, val score: Float)

private fun fromCentre(x: Float, y: Float, width: Float, height: Float) =
    Corners(x - width / 2, y - height / 2, x + width / 2, y + height / 2)

private fun Corners.scaled(across: Int, down: Int) = Corners(left * across, top * down, right * across, bottom * down)

private fun likeliest(corners: Corners, scores: FloatArray) = scores.argmax().let { Candidate(corners, it, scores[it]) }

private fun Sequence<Candidate>.bestFirst(minScore: Float): List<Candidate> =
    filter { it.score >= max(minScore, LEAST_SCORE) }.sortedByDescending { it.score }.take(MOST_CANDIDATES).toList()

/** NMS: drops each box that a better one of its class overlaps by more than [mostIou]. */
private fun List<Candidate>.suppress(mostIou: Float): List<Candidate> {
    fun area(box: Corners) = max(box.right - box.left, 0f) * max(box.bottom - box.top, 0f)
    fun iou(a: Corners, b: Corners): Float {
        val shared = Corners(max(a.left, b.left), max(a.top, b.top), min(a.right, b.right), min(a.bottom, b.bottom))
        return area(shared) / max(area(a) + area(b) - area(shared), 1e-9f)
    }

    val kept = mutableListOf<Candidate>()
    for (box in this) {
        if (kept.none { it.index == box.index && iou(it.corners, box.corners) > mostIou }) kept += box
        if (kept.size == MOST_BOXES) break
    }
    return kept
}

/** A box that lies wholly outside the photo is dropped. */
private fun List<Candidate>.inPhoto(fitted: Fitted, labels: List<String>): List<Box> {
    fun clip(position: Double, side: Int) = position.toFloat().coerceIn(0f, side.toFloat())
    fun x(inInput: Float) = clip((inInput - fitted.place.left) / fitted.zoomX, fitted.photoWidth)
    fun y(inInput: Float) = clip((inInput - fitted.place.top) / fitted.zoomY, fitted.photoHeight)

    return take(MOST_BOXES)
        .map { with(it.corners) { Box(it.index, labels[it.index], it.score, x(left), y(top), x(right), y(bottom)) } }
        .filter { it.left < it.right && it.top < it.bottom }
}
