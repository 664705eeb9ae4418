const NONE = '–'
const whole = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 })
const short = new Intl.NumberFormat(undefined, { notation: 'compact', maximumFractionDigits: 1 })

export const count = (value) => (value == null ? NONE : whole.format(value + 0))
export const compact = (value) => (value == null ? NONE : short.format(value + 0))
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`
export const clock = (ms) => new Date(ms).toLocaleTimeString()
export const moment = (ms) => (ms < 0 ? NONE : new Date(ms).toLocaleString())
export const sum = (items, field) => items.reduce((total, item) => total + item[field], 0)

export function duration(seconds) {
  if (!seconds) return NONE
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`
  const [size, unit] = [[86400, 'days'], [3600, 'h'], [60, 'min']].find(([size]) => seconds >= 2 * size) ?? [1, 's']
  return `${count(seconds / size)} ${unit}`
}

export function bytes(value) {
  if (value == null) return NONE
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10))
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${['B', 'KiB', 'MiB', 'GiB', 'TiB'][power]}`
}
