// Chooses this machine's program among those in the package.

const { readdirSync } = require("node:fs");
const { join } = require("node:path");

/**
 * Returns the program's path, or throws if the package has none for this platform. package.json
 * does not restrict `os` and `cpu`, because npm would then refuse to install anything at all of a
 * project on, say, a colleague's Mac.
 *
 * @returns {string}
 */
function programPath() {
  const folder = join(__dirname, "programs");
  const platform = `${process.platform}-${process.arch}`;
  const supported = readdirSync(folder);
  if (!supported.includes(platform)) {
    throw new Error(
      `this package of ottla has no program for ${platform}, only for ${supported.join(" and ")}. ` +
        "Run ottla's container image, or build ottla from its source.",
    );
  }
  return join(folder, platform, "ottla");
}

module.exports = { programPath };
