const js = require('@eslint/js')
const globals = require('globals')

module.exports = [
  js.configs.recommended,
  { ignores: ['crates/**'], languageOptions: { sourceType: 'commonjs', globals: globals.node } },
  { files: ['crates/console/web/**/*.js'], languageOptions: { globals: globals.browser } },
]
