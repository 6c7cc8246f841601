"use strict";
// Fetches a clip's sound, plays it, and draws its spectrogram.

const SPECTRUM = { rate: 48000, size: 2048, columns: 500, rows: 200, lowHz: 50, highHz: 16000, rangeDb: 55 };
const SHADES = [[11, 28, 38], [11, 78, 110], [42, 147, 163], [243, 198, 94], [255, 250, 235]];
const heightOf = (hz) => Math.log(hz / SPECTRUM.lowHz) / Math.log(SPECTRUM.highHz / SPECTRUM.lowHz);

// In place. A browser's own transform works only on sound as it plays.
function fourier(real, imaginary) {
  const size = real.length;
  for (let at = 1, mirrored = 0; at < size; at++) {
    let bit = size >> 1;
    for (; mirrored & bit; bit >>= 1) mirrored ^= bit;
    mirrored ^= bit;
    if (at < mirrored) { const kept = real[at]; real[at] = real[mirrored]; real[mirrored] = kept; }
  }
  for (let half = 1; half < size; half *= 2) {
    const stepCos = Math.cos(Math.PI / half), stepSin = -Math.sin(Math.PI / half);
    for (let offset = 0, cos = 1, sin = 0; offset < half; offset++) {
      for (let a = offset; a < size; a += 2 * half) {
        const b = a + half, re = real[b] * cos - imaginary[b] * sin, im = real[b] * sin + imaginary[b] * cos;
        real[b] = real[a] - re; imaginary[b] = imaginary[a] - im; real[a] += re; imaginary[a] += im;
      }
      const turned = cos * stepCos - sin * stepSin;
      sin = cos * stepSin + sin * stepCos; cos = turned;
    }
  }
}

// Bands of equal width in octaves, weighted by that width, so that a street's rumble does not hide the rest.
function spectrogram(samples) {
  const { rate, size, columns, rows, lowHz, highHz, rangeDb } = SPECTRUM;
  const taper = Float64Array.from({ length: size }, (_, at) => Math.sin((Math.PI * at) / size) ** 2);
  const edges = Array.from({ length: rows + 1 }, (_, row) => (lowHz * (highHz / lowHz) ** (row / rows) * size) / rate);
  const levels = new Float32Array(columns * rows), real = new Float64Array(size), imaginary = new Float64Array(size);
  for (let column = 0; column < columns; column++) {
    const first = Math.round((column * Math.max(0, samples.length - size)) / (columns - 1));
    for (let at = 0; at < size; at++) real[at] = (samples[first + at] ?? 0) * taper[at];
    fourier(real, imaginary.fill(0));
    for (let row = 0; row < rows; row++) {
      let power = 1e-12;
      for (let bin = Math.round(edges[row]); bin <= Math.round(edges[row + 1]); bin++) power = Math.max(power, real[bin] ** 2 + imaginary[bin] ** 2);
      levels[(rows - 1 - row) * columns + column] = 10 * Math.log10(power * edges[row]);
    }
  }
  const top = levels.reduce((a, b) => Math.max(a, b)), image = new ImageData(columns, rows), last = SHADES.length - 1;
  levels.forEach((level, at) => {
    const shade = Math.max(0, 1 + (level - top) / rangeDb) * last, below = Math.min(last - 1, Math.floor(shade));
    for (let part = 0; part < 3; part++) image.data[4 * at + part] = SHADES[below][part] + (shade - below) * (SHADES[below + 1][part] - SHADES[below][part]);
    image.data[4 * at + 3] = 255;
  });
  return image;
}

// The hub logs each call as this user's listening.
async function loadSound(number) {
  const response = await fetch(`/api/v1/clips/${number}/sound`).catch(() => { throw new Error("The hub does not answer."); });
  if (!response.ok) throw new Error((await response.json()).error);
  const blob = await response.blob(), decoder = new OfflineAudioContext(1, 1, SPECTRUM.rate);
  const decoded = await decoder.decodeAudioData(await blob.arrayBuffer()).catch(() => { throw new Error("This browser cannot play the clip, which is Opus in Ogg."); });
  return { blob, image: spectrogram(decoded.getChannelData(0)) };
}

class Player {
  audio = element("audio", { id: "audio" });
  #canvas = element("canvas", { width: SPECTRUM.columns, height: SPECTRUM.rows, role: "img", ariaLabel: "Spectrogram" });
  #head = element("div", { id: "playhead" });

  constructor() {
    const marks = [100, 300, 1000, 3000, 10000].map((hz) => element("span", { style: `bottom: ${100 * heightOf(hz)}%` }, hz < 1000 ? `${hz} Hz` : `${hz / 1000} kHz`));
    const onclick = ({ clientX }) => {
      const { left, width } = this.view.getBoundingClientRect();
      this.play(((clientX - left) / width) * (this.audio.duration || 0));
    };
    this.view = element("div", { id: "spectrogram", onclick }, this.#canvas, marks, this.#head, this.audio);
    const follow = () => {
      this.#head.style.left = `${(100 * this.audio.currentTime) / (this.audio.duration || 1)}%`;
      if (!this.audio.paused) requestAnimationFrame(follow);
    };
    this.audio.onplay = follow;
  }

  // Without a sound, it falls silent.
  show(sound) {
    this.audio.pause();
    URL.revokeObjectURL(this.audio.src);
    this.#head.style.left = 0;
    this.#canvas.getContext("2d").putImageData(sound?.image ?? new ImageData(SPECTRUM.columns, SPECTRUM.rows), 0, 0);
    this.loaded = Boolean(sound);
    if (sound) this.audio.src = URL.createObjectURL(sound.blob);
    this.play(0);
  }

  // A browser refuses until the viewer has pressed something.
  play(from = this.audio.currentTime) {
    if (!this.loaded) return;
    this.audio.currentTime = from;
    this.audio.play().catch(() => {});
  }

  toggle() {
    if (this.audio.paused) this.play(this.audio.ended ? 0 : undefined);
    else this.audio.pause();
  }
}
