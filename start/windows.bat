@echo off
rem Sets fieldtune up with uv, which brings its own Python, and opens the app. All that it installs stays in .app\.
setlocal
pushd "%~dp0.."
set "home=%CD%\.app"
set "uv=uv"
where uv >nul 2>&1 || set "uv=%home%\uv\uv.exe"
fc /b pyproject.toml "%home%\installed" >nul 2>&1 && goto ready

echo Setting fieldtune up. This needs the internet and a few gigabytes, and is done once.
set "UV_UNMANAGED_INSTALL=%home%\uv"
"%uv%" --version >nul 2>&1 || powershell -NoProfile -ExecutionPolicy Bypass -Command "irm https://astral.sh/uv/install.ps1 | iex"
"%uv%" venv --allow-existing --python ">=3.11,<3.15" "%home%\python" || goto failed
rem This picks the PyTorch that suits this computer's GPU. The usual one for Windows cannot use any.
"%uv%" pip install --python "%home%\python" --torch-backend auto --editable ".[app]" || goto failed
copy /y pyproject.toml "%home%\installed" >nul

:ready
popd
"%home%\python\Scripts\fieldtune.exe" app %* && exit /b
goto finished

:failed
echo The set-up failed. Check the connection, and start this again.

:finished
pause
