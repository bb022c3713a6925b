import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    // Workers run on Node 18, which has no later syntax.
    languageOptions: { ecmaVersion: 2022, globals: globals.node },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
];
